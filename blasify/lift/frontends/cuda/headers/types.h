// The integer types of C's headers. Clang and NVRTC both read this.
typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef ptrdiff_t int64_t;
typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef unsigned uint32_t;
typedef size_t uint64_t;
typedef ptrdiff_t intptr_t;
typedef size_t uintptr_t;
typedef ptrdiff_t ssize_t;
typedef unsigned short ushort;
typedef unsigned uint;
typedef unsigned long ulong;
