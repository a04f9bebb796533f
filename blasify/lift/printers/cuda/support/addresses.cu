// Lists where each matrix of a batch starts.
template <class T> __global__ void list_addresses(Tiles<1, 0, 1, 1> loops, T** list, T* first, long long stride) {
  loops.each([&](long long i) { list[i] = first + i * stride; });
}
