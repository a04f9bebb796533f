// cuda_fp16.h and cuda_bf16.h. Arithmetic is done in float and then rounded.

// Unlike a float, a half saturates when it is converted to a char or a short.
template <class T> struct blasify_narrow {};
#define NARROW(T, least, most) \
    template <> struct blasify_narrow<T> { static constexpr T low = least, high = most; };
NARROW(signed char, -128, 127) NARROW(unsigned char, 0, 255)
NARROW(char, BLASIFY_CHAR_IS_SIGNED ? -128 : 0, BLASIFY_CHAR_IS_SIGNED ? 127 : 255)
NARROW(short, -32768, 32767) NARROW(unsigned short, 0, 65535)
#undef NARROW

#define BINARY(H, op, name) \
    BLASIFY_FUNCTION H name(H a, H b) { return (float)a op (float)b; } \
    BLASIFY_FUNCTION H##2 name##2(H##2 a, H##2 b) { return {name(a.x, b.x), name(a.y, b.y)}; } \
    OPERATOR(H, op, name) OPERATOR(H##2, op, name##2)
#define OPERATOR(T, op, name) \
    BLASIFY_FUNCTION T operator op(const T& a, const T& b) { return name(a, b); } \
    BLASIFY_FUNCTION T& operator op##=(T& a, const T& b) { return a = name(a, b); }
#define COMPARISON(H, op, name) \
    BLASIFY_FUNCTION bool operator op(const H& a, const H& b) { return (float)a op (float)b; } \
    BLASIFY_FUNCTION bool name(H a, H b) { return a op b; }
#define UNARY(H, name) \
    BLASIFY_FUNCTION H h##name(H a) { return name##f((float)a); } \
    BLASIFY_FUNCTION H##2 h2##name(H##2 a) { return {h##name(a.x), h##name(a.y)}; }
#define PAIRED(H, name) \
    BLASIFY_FUNCTION H __h##name(H a, H b) { return f##name##f((float)a, (float)b); } \
    BLASIFY_FUNCTION H##2 __h##name##2(H##2 a, H##2 b) { \
        return {__h##name(a.x, b.x), __h##name(a.y, b.y)}; \
    }
#define SHUFFLE(H, name) \
    BLASIFY_FUNCTION H name(unsigned mask, H a, int amount, int width = 32) { \
        return name(mask, (float)a, amount, width); \
    }
#define FROM(H, Bits, T) H(T given) : value((Bits)given) {}

#define HALF(H, Bits, name) \
    struct H { \
        Bits value; \
        H() = default; \
        FROM(H, Bits, float) FROM(H, Bits, double) FROM(H, Bits, int) FROM(H, Bits, unsigned) \
        FROM(H, Bits, long) FROM(H, Bits, unsigned long) FROM(H, Bits, long long) \
        FROM(H, Bits, unsigned long long) \
        operator float() const { return (float)value; } \
        template <class T, T low = blasify_narrow<T>::low, T high = blasify_narrow<T>::high> \
        operator T() const { \
            float x = (float)value; \
            return x <= low ? low : x >= high ? high : (T)x; \
        } \
    }; \
    struct alignas(4) H##2 { H x, y; }; \
    BLASIFY_FUNCTION H __float2##name(float a) { return a; } \
    BLASIFY_FUNCTION H __float2##name##_rn(float a) { return a; } \
    BLASIFY_FUNCTION H __double2##name(double a) { return a; } \
    BLASIFY_FUNCTION H __int2##name##_rn(int a) { return a; } \
    BLASIFY_FUNCTION float __##name##2float(H a) { return a; } \
    BLASIFY_FUNCTION int __##name##2int_rn(H a) { return __float2int_rn(a); } \
    BLASIFY_FUNCTION int __##name##2int_rz(H a) { return __float2int_rz(a); } \
    BLASIFY_FUNCTION H##2 make_##name##2(H x, H y) { return {x, y}; } \
    BLASIFY_FUNCTION H##2 __halves2##name##2(H x, H y) { return {x, y}; } \
    BLASIFY_FUNCTION H##2 __##name##2##name##2(H a) { return {a, a}; } \
    BLASIFY_FUNCTION H##2 __floats2##name##2_rn(float x, float y) { return {H(x), H(y)}; } \
    BLASIFY_FUNCTION H##2 __float2##name##2_rn(float a) { return {H(a), H(a)}; } \
    BLASIFY_FUNCTION H##2 __float22##name##2_rn(float2 a) { return {H(a.x), H(a.y)}; } \
    BLASIFY_FUNCTION float2 __##name##22float2(H##2 a) { return {(float)a.x, (float)a.y}; } \
    BLASIFY_FUNCTION H __low2##name(H##2 a) { return a.x; } \
    BLASIFY_FUNCTION H __high2##name(H##2 a) { return a.y; } \
    BLASIFY_FUNCTION float __low2float(H##2 a) { return a.x; } \
    BLASIFY_FUNCTION float __high2float(H##2 a) { return a.y; } \
    BINARY(H, +, __hadd) BINARY(H, -, __hsub) BINARY(H, *, __hmul) BINARY(H, /, __hdiv) \
    BLASIFY_FUNCTION H##2 __h2div(H##2 a, H##2 b) { return a / b; } \
    COMPARISON(H, ==, __heq) COMPARISON(H, !=, __hneu) COMPARISON(H, <, __hlt) \
    COMPARISON(H, <=, __hle) COMPARISON(H, >, __hgt) COMPARISON(H, >=, __hge) \
    BLASIFY_FUNCTION bool __hne(H a, H b) { return a < b || a > b; } \
    BLASIFY_FUNCTION bool __hisnan(H a) { return isnan((float)a); } \
    BLASIFY_FUNCTION H __hneg(H a) { return -(float)a; } \
    BLASIFY_FUNCTION H##2 __hneg2(H##2 a) { return {__hneg(a.x), __hneg(a.y)}; } \
    BLASIFY_FUNCTION H operator-(const H& a) { return __hneg(a); } \
    BLASIFY_FUNCTION H##2 operator-(const H##2& a) { return __hneg2(a); } \
    BLASIFY_FUNCTION H __habs(H a) { return fabsf(a); } \
    BLASIFY_FUNCTION H##2 __habs2(H##2 a) { return {__habs(a.x), __habs(a.y)}; } \
    BLASIFY_FUNCTION H hrcp(H a) { return 1 / (float)a; } \
    BLASIFY_FUNCTION H __hfma(H a, H b, H c) { return (float)a * (float)b + (float)c; } \
    BLASIFY_FUNCTION H##2 __hfma2(H##2 a, H##2 b, H##2 c) { \
        return {__hfma(a.x, b.x, c.x), __hfma(a.y, b.y, c.y)}; \
    } \
    PAIRED(H, min) PAIRED(H, max) \
    UNARY(H, sqrt) UNARY(H, rsqrt) UNARY(H, exp) UNARY(H, exp2) UNARY(H, log) UNARY(H, log2) \
    UNARY(H, log10) UNARY(H, sin) UNARY(H, cos) UNARY(H, tanh) UNARY(H, floor) UNARY(H, ceil) \
    UNARY(H, trunc) UNARY(H, rint) \
    SHUFFLE(H, __shfl_sync) SHUFFLE(H, __shfl_up_sync) SHUFFLE(H, __shfl_down_sync) \
    SHUFFLE(H, __shfl_xor_sync) \
    BLASIFY_FUNCTION BLASIFY_MARK("atomic add") Bits blasify_add(Bits*, Bits); \
    BLASIFY_FUNCTION H atomicAdd(H* to, H a) { return (float)blasify_add(&to->value, a.value); }

HALF(__half, _Float16, half)
HALF(__nv_bfloat16, __bf16, bfloat16)
typedef __half half;
typedef __half2 half2;
typedef __nv_bfloat16 nv_bfloat16;
typedef __nv_bfloat162 nv_bfloat162;

#undef BINARY
#undef OPERATOR
#undef COMPARISON
#undef UNARY
#undef PAIRED
#undef SHUFFLE
#undef FROM
#undef HALF
