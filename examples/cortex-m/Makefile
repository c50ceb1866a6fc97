# `make` runs MLPerf Tiny's keyword spotter on an emulated Cortex-M4. It needs netkiln, curl, and
# Debian's gcc-arm-none-eabi, libnewlib-arm-none-eabi and qemu-system-arm.

BUILD ?= build
KWS_MODEL ?= $(BUILD)/kws_ref_model.tflite

# MLCommons publishes the model under the Apache License 2.0.
TINY = https://raw.githubusercontent.com/mlcommons/tiny/1afd2c9820f795965a6134facd0b4dfae41ef23f
SHA256 = aeea436800704fce17b17292e4412630ad856e9d777c044c64ef748a880bd0ae

run: $(BUILD)/kws.elf
	arm-none-eabi-size $<
	qemu-system-arm -M mps2-an386 -display none -semihosting -icount shift=0 -kernel $<

$(BUILD)/kws.elf: main.c board.c $(BUILD)/kws.c board.h board.ld yes.inc
	arm-none-eabi-gcc -mcpu=cortex-m4 -mfloat-abi=hard -O2 -ffunction-sections -I$(BUILD) \
	  $(filter %.c,$^) -T board.ld -nostartfiles --specs=nano.specs -Wl,--gc-sections -o $@

$(BUILD)/kws.c: $(KWS_MODEL)
	mkdir -p $(BUILD)
	netkiln build $< --target thumbv7em-none-eabihf -o $@

$(BUILD)/kws_ref_model.tflite:
	curl --fail --location --create-dirs --output $@.part \
	  $(TINY)/benchmark/training/keyword_spotting/trained_models/kws_ref_model.tflite
	echo "$(SHA256)  $@.part" | sha256sum --check
	mv $@.part $@

.PHONY: run
