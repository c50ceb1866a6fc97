# `make run` fine-tunes the example model, and prints its accuracy before and after.

run: finetune
	./finetune < digits.txt

finetune: main.c libtuner.a
	$(CC) -std=c99 -Wall -Wextra main.c libtuner.a -pthread -o $@

libtuner.a: ../digits/digits.onnx
	netkiln build $< --dim batch=1..120 --loss softmax-cross-entropy --train 'dense*' --train 'filter*' \
		--optimizer adam -o $@

.PHONY: run
