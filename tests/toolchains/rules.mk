# Builds with the other compiler, and against the oldest glibc, for check-apps to look at and run.

OLD_GLIBC := $(BUILD)/glibc-2.28
STRICTLY = CUDA_INCLUDE=$(CUDA_INCLUDE) CFLAGS='$(filter-out -g,$(CFLAGS)) -Werror'
WITH_OLD_GLIBC = BUILD=$(OLD_GLIBC) CC=$(abspath $(OLD_GLIBC)/cc) $(STRICTLY)

.PHONY: build-with-clang build-with-old-glibc check-glibc
check-apps: build-with-clang $(if $(shell command -v micromamba),build-with-old-glibc)

build-with-clang:
	@scripts/system-packages.sh clang
	@$(MAKE) -s BUILD=$(BUILD)/clang CC=clang $(STRICTLY) all

$(OLD_GLIBC)/cc: tests/toolchains/old-glibc.sh
	@$< $(abspath $(@D))

build-with-old-glibc: $(OLD_GLIBC)/cc
	@$(MAKE) -s $(WITH_OLD_GLIBC) all $(OLD_GLIBC)/sim/libcuda.so

check-glibc: build-with-old-glibc
	@$(MAKE) -s $(WITH_OLD_GLIBC) check-host check-device
