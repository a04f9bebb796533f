// Reads a size from the GPU's memory, which waits for the stream. Says whether that failed.
template <class T> bool fetch(T& value, const void* array, long long offset_bytes, cudaStream_t stream) {
  const char* place = static_cast<const char*>(array) + offset_bytes;
  return cudaMemcpyAsync(&value, place, sizeof value, cudaMemcpyDefault, stream) || cudaStreamSynchronize(stream);
}
