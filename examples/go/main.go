// Reads one digit, as 64 numbers from 0 to 16, and says which it is.
//
//	go generate && go run . < ../digits/sample.txt
package main

//go:generate netkiln build ../digits/digits.onnx --dim batch=1 -o libdigits.a

/*
#cgo LDFLAGS: ${SRCDIR}/libdigits.a -pthread
#include <stdlib.h>
#include "digits.h"
*/
import "C"

import (
	"errors"
	"fmt"
	"log"
	"unsafe"
)

// Model serves one goroutine at a time. Its context is C's memory, because workers keep pointers into it.
type Model struct{ context unsafe.Pointer }

func NewModel(threads int) (*Model, error) {
	model := &Model{C.malloc(C.digits_context_size(C.int32_t(threads)))}
	if err := check(C.digits_init(model.context, C.int32_t(threads))); err != nil {
		model.Close()
		return nil, err
	}
	return model, nil
}

func (model *Model) Run(image *[64]float32) (probabilities [10]float32, err error) {
	err = check(C.digits_run(model.context, (*C.float)(&image[0]), (*C.float)(&probabilities[0])))
	return
}

func (model *Model) Close() {
	C.digits_close(model.context)
	C.free(model.context)
	model.context = nil
}

func check(status C.int32_t) error {
	if status == 0 {
		return nil
	}
	return errors.New(C.GoString(C.digits_error(status)))
}

func main() {
	var image [64]float32
	for i := range image {
		if _, err := fmt.Scan(&image[i]); err != nil {
			log.Fatal(err)
		}
	}

	model, err := NewModel(2)
	if err != nil {
		log.Fatal(err)
	}
	defer model.Close()
	probabilities, err := model.Run(&image)
	if err != nil {
		log.Fatal(err)
	}

	best := 0
	for digit, probability := range probabilities {
		if probability > probabilities[best] {
			best = digit
		}
	}
	fmt.Println(best)
}
