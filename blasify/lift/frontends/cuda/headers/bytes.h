// memcpy, and memset on arrays of numbers, as loops. Each takes any bytes that are left over one by
// one, so it is exact. For other arguments the declarations in keywords.h refuse the call.
template <class T, class Row> struct blasify_array;
template <class A, class = void> struct blasify_numbers {};
template <bool> struct blasify_void_if {};
template <> struct blasify_void_if<true> { typedef void type; };
template <class T> struct blasify_numbers<T*, typename blasify_void_if<__is_arithmetic(T)>::type> {
    typedef T type;
};
template <class T, size_t N> struct blasify_numbers<T (*)[N]> : blasify_numbers<T*> {};
template <class T, class Row> struct blasify_numbers<blasify_array<T, Row>> : blasify_numbers<T*> {};

template <class To, class From, class Size, class T = typename blasify_numbers<To>::type,
          class U = typename blasify_numbers<From>::type,
          class = typename blasify_void_if<__is_same(const T, const U)>::type>
void* memcpy(To to, From from, Size given) {
    const size_t nbytes = given, count = nbytes / sizeof(T);
    for (size_t i = 0; i < count; i++) ((T*)to)[i] = ((U*)from)[i];
    for (size_t i = count * sizeof(T); i < nbytes; i++) ((char*)(T*)to)[i] = ((char*)(U*)from)[i];
    return (T*)to;
}

// Between objects of two types, as in a bit_cast, it copies the words that both are aligned to.
template <size_t N> struct blasify_word { typedef unsigned type; };
template <> struct blasify_word<1> { typedef unsigned char type; };
template <> struct blasify_word<2> { typedef unsigned short type; };
template <> struct blasify_word<8> { typedef unsigned long long type; };
template <class A, class B, class = void> struct blasify_are_alike { enum { value = 0 }; };
template <class A, class B> struct blasify_are_alike<A, B, typename blasify_void_if<
    __is_same(const typename blasify_numbers<A>::type, const typename blasify_numbers<B>::type)>::type> {
    enum { value = 1 };
};

template <class To, class From, class Size, size_t A = alignof(To), size_t B = alignof(From),
          class = typename blasify_void_if<!blasify_are_alike<To*, From*>::value>::type>
void* memcpy(To* to, From* from, Size given) {
    typedef typename blasify_word<(A < B ? A : B)>::type Word;
    memcpy((Word*)to, (const Word*)from, given);
    return to;
}

template <class To, class Byte, class Size, class T = typename blasify_numbers<To>::type>
void* memset(To to, Byte byte, Size given) {
    const size_t nbytes = given, count = byte == 0 ? nbytes / sizeof(T) : 0;
    for (size_t i = 0; i < count; i++) ((T*)to)[i] = 0;
    for (size_t i = count * sizeof(T); i < nbytes; i++) ((unsigned char*)(T*)to)[i] = (int)byte;
    return (T*)to;
}
namespace std { using ::memcpy, ::memset; }
