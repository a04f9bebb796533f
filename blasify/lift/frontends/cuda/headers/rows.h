// What stands for C's arrays whose sizes are arguments. `first + i * count` is row i, whether
// `first` points at elements or is itself such rows.
template <class T, class Row> struct blasify_array {
    Row first;
    long long count;
    Row operator[](long long i) const { return first + i * count; }
    Row operator*() const { return first; }
    operator T*() const { return first; }
    template <class I> blasify_array operator+(I i) const {
        return {first + (long long)i * count, count};
    }
};
// These would go through the conversion, and count elements where C counts rows.
template <class I, class T, class Row> void operator+(I, blasify_array<T, Row>) = delete;
template <class I, class T, class Row> void operator-(blasify_array<T, Row>, I) = delete;

template <class T> blasify_array<T, T*> blasify_rows(T* first, long long count) {
    return {first, count};
}
template <class T, class Row>
blasify_array<T, blasify_array<T, Row>> blasify_rows(blasify_array<T, Row> first, long long count) {
    return {first, count};
}
