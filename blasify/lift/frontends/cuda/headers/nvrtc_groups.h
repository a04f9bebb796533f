// These bring 64-bit types of their own, which are long long where a host's are long.
#define int64_t blasify_int64_t
#define uint64_t blasify_uint64_t
#define intptr_t blasify_intptr_t
#define uintptr_t blasify_uintptr_t
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#undef int64_t
#undef uint64_t
#undef intptr_t
#undef uintptr_t
