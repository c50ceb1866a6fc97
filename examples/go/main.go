// Reads one digit, as 64 numbers from 0 to 16, and says which it is.
//
//	go generate && go run . < ../digits/sample.txt
package main

//go:generate netkiln build ../digits/digits.onnx -o libdigits.a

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
type Model struct {
	context           unsafe.Pointer
	threads, maxBatch int
}

// NewModel makes room for maxBatch images in a call. Run makes more when it is needed.
func NewModel(threads, maxBatch int) (*Model, error) {
	model := &Model{threads: threads}
	return model, model.reserve(maxBatch)
}

func (model *Model) reserve(batch int) error {
	maxDims := (*C.int64_t)(C.malloc(C.sizeof_int64_t))
	defer C.free(unsafe.Pointer(maxDims))
	*maxDims = C.int64_t(batch)
	options := C.netkiln_options{size: C.sizeof_netkiln_options, threads: C.int32_t(model.threads), max_dims: maxDims}
	size := C.digits_context_size_with(&options)
	if size == 0 {
		return fmt.Errorf("no context can take a batch of %d", batch)
	}
	model.Close()
	model.context, model.maxBatch = C.malloc(size), batch
	err := check(C.digits_init_with(model.context, &options))
	if err != nil {
		model.Close()
	}
	return err
}

func (model *Model) Run(images [][64]float32) ([][10]float32, error) {
	if len(images) == 0 {
		return nil, nil
	}
	if len(images) > model.maxBatch {
		if err := model.reserve(len(images)); err != nil {
			return nil, err
		}
	}
	probabilities := make([][10]float32, len(images))
	input, output := (*C.float)(&images[0][0]), (*C.float)(&probabilities[0][0])
	return probabilities, check(C.digits_run(model.context, input, output, C.int64_t(len(images))))
}

func (model *Model) Close() {
	if model.context != nil {
		C.digits_close(model.context)
		C.free(model.context)
	}
	model.context, model.maxBatch = nil, 0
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

	model, err := NewModel(2, 1)
	if err != nil {
		log.Fatal(err)
	}
	defer model.Close()
	batch, err := model.Run([][64]float32{image})
	if err != nil {
		log.Fatal(err)
	}

	best, probabilities := 0, batch[0]
	for digit, probability := range probabilities {
		if probability > probabilities[best] {
			best = digit
		}
	}
	fmt.Println(best)
}
