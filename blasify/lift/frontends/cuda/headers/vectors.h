// CUDA's vector types, with its alignments.
#define STRUCTS(name, T) \
    struct name##1 { T x; }; \
    struct alignas(2 * sizeof(T)) name##2 { T x, y; }; \
    struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; }; \
    BLASIFY_FUNCTION name##1 make_##name##1(T x) { return {x}; } \
    BLASIFY_FUNCTION name##2 make_##name##2(T x, T y) { return {x, y}; } \
    BLASIFY_FUNCTION name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; } \
    BLASIFY_FUNCTION name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
#define VECTORS(name, T) struct name##3 { T x, y, z; }; STRUCTS(name, T)
VECTORS(char, signed char) VECTORS(uchar, unsigned char)
VECTORS(short, short) VECTORS(ushort, unsigned short)
VECTORS(int, int) STRUCTS(uint, unsigned)
VECTORS(long, long) VECTORS(ulong, unsigned long)
VECTORS(longlong, long long) VECTORS(ulonglong, unsigned long long)
VECTORS(float, float) VECTORS(double, double)
BLASIFY_FUNCTION int __dp4a(char4 a, char4 b, int c) { return c + (a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w); }
#undef STRUCTS
#undef VECTORS
