# The library and the command. Each folder of tests or scripts adds its targets in a rules.mk.

BUILD := build
CFLAGS ?= -O2 -g
CUDA_INCLUDE ?= /usr/local/cuda/include

# Flags that the code needs, whatever CFLAGS says.
LANGUAGE := -std=gnu11 -D_GNU_SOURCE -I. -isystem $(CUDA_INCLUDE)
WARNINGS := -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wformat=2 -Wundef
COMPILE = $(CC) $(LANGUAGE) $(WARNINGS) $(CPPFLAGS) $(CFLAGS) -pthread -MMD -MP

# Objects are built twice: for users, and with their assertions for the unit tests.
RELEASE := -DNDEBUG -flto -fPIC -fvisibility=hidden -fno-plt -ftls-model=initial-exec
sources = $(wildcard $(foreach folder,$(1),$(folder)/*.c $(folder)/*/*.c))
objects = $(patsubst %,$(BUILD)/$(1)/%.o,$(basename $(call sources,$(2))))

.PHONY: all clean
.DELETE_ON_ERROR:
.SECONDARY:

all: $(BUILD)/libgpupool.so $(BUILD)/gpupool

# -z now: lazy binding would run the loader from inside malloc.
$(BUILD)/libgpupool.so: $(call objects,release,shim) $(BUILD)/release/core.a
	$(COMPILE) $(RELEASE) $(LDFLAGS) -shared -Wl,-soname,libgpupool.so,-z,defs,-z,now,-z,nodelete \
	    -Wl,-Bsymbolic-functions -o $@ $^ -ldl

$(BUILD)/gpupool: $(call objects,release,cli) $(BUILD)/release/core.a
	$(COMPILE) $(RELEASE) $(LDFLAGS) -o $@ $^ -ldl

$(BUILD)/release/core.a: $(call objects,release,base pool trace)
$(BUILD)/debug/core.a: $(call objects,debug,base pool trace)
$(BUILD)/%/core.a:
	$(RM) $@ && $(AR) qcs $@ $^

$(BUILD)/release/%.o: %.c
	@mkdir -p $(@D)
	$(COMPILE) $(RELEASE) -c -o $@ $<

$(BUILD)/debug/%.o: %.c
	@mkdir -p $(@D)
	$(COMPILE) -c -o $@ $<

clean:
	$(RM) -r $(BUILD)

include $(wildcard scripts/rules.mk tests/*/rules.mk tests/rules.mk)
-include $(shell find $(BUILD) -path $(BUILD)/venv -prune -o -name '*.d' -type f -print 2>/dev/null)
