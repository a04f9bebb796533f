// The types and functions of cuComplex.h and cufft.h.
typedef float2 cuFloatComplex, cuComplex, cufftComplex;
typedef double2 cuDoubleComplex, cufftDoubleComplex;
typedef float cufftReal;
typedef double cufftDoubleReal;

#define FUNCTION BLASIFY_FUNCTION __device__
#define OPERATIONS(C, T, f) \
    FUNCTION T cuCreal##f(C z) { return z.x; } \
    FUNCTION T cuCimag##f(C z) { return z.y; } \
    FUNCTION T cuCabs##f(C z) { return hypot##f(z.x, z.y); } \
    FUNCTION C cuConj##f(C z) { return {z.x, -z.y}; } \
    FUNCTION C cuCadd##f(C a, C b) { return {a.x + b.x, a.y + b.y}; } \
    FUNCTION C cuCsub##f(C a, C b) { return {a.x - b.x, a.y - b.y}; } \
    FUNCTION C cuCmul##f(C a, C b) { return {a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x}; } \
    FUNCTION C cuCfma##f(C a, C b, C c) { return cuCadd##f(cuCmul##f(a, b), c); } \
    FUNCTION C cuCdiv##f(C a, C b) { \
        T scale = 1 / (fabs##f(b.x) + fabs##f(b.y)); \
        C top = {a.x * scale, a.y * scale}, bottom = {b.x * scale, b.y * scale}; \
        C product = cuCmul##f(top, cuConj##f(bottom)); \
        scale = 1 / (bottom.x * bottom.x + bottom.y * bottom.y); \
        return {product.x * scale, product.y * scale}; \
    }
OPERATIONS(float2, float, f)
OPERATIONS(double2, double, )
FUNCTION float2 make_cuComplex(float x, float y) { return {x, y}; }
FUNCTION float2 make_cuFloatComplex(float x, float y) { return {x, y}; }
FUNCTION double2 make_cuDoubleComplex(double x, double y) { return {x, y}; }
FUNCTION double2 cuComplexFloatToDouble(float2 z) { return {z.x, z.y}; }
FUNCTION float2 cuComplexDoubleToFloat(double2 z) { return {(float)z.x, (float)z.y}; }
#undef FUNCTION
#undef OPERATIONS
