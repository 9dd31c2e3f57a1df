# Builds the stand-ins in the current folder, whose name changes whenever a source does.
# Every child process loads them, so they export little and bring their own libstdc++.
COMPILE := env -u LD_PRELOAD g++ -std=c++17 -O2 -ftree-vectorize -fvect-cost-model=cheap -Wall -fPIC
LINK = -shared -static-libstdc++ -static-libgcc -Wl,-soname,$@,-Bsymbolic-functions,-z,defs \
	-Wl,--version-script,"$(SOURCES)/exports.map",-rpath,'$$ORIGIN' -ldl
.DELETE_ON_ERROR:
.PHONY: all
MAKEFLAGS += --no-builtin-rules

all: prelude.h libcuda.so libnvrtc.so.12 libnvrtc.so.13 libcublas.so.12 libcublas.so.13

prelude.h:
	cp "$(SOURCES)/kernel.h" "$(SOURCES)/maths.h" "$(SOURCES)/prelude.h" .

%.o:
	$(COMPILE) -c -o $@ "$(SOURCES)/$*.cpp"

libcuda.so.1: context.o device.o launch.o modules.o races.o streams.o
	$(COMPILE) -o $@ $^ $(LINK)

libcuda.so: libcuda.so.1
	ln -sf $< $@

libnvrtc.so.%: libcuda.so.1
	$(COMPILE) -DGENERATION=$* -o $@ "$(SOURCES)/nvrtc.cpp" $< $(LINK)

libcublas.so.%: libcuda.so.1
	$(COMPILE) -DGENERATION=$* -o $@ "$(SOURCES)/cublas.cpp" $< $(LINK)
