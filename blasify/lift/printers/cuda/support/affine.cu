// The step of a recurrence, from a state to gain * state + offset. Steps compose, so they can be scanned.
struct Affine {
  // A product of gains may overflow where the state is 0, or is about to be reset.
  static __device__ __forceinline__ double times(double a, double b) { return a == 0 && isinf(b) ? 0 : a * b; }
  __device__ __forceinline__ Affine then(Affine next) const {
    return {next.gain == 0 ? times(next.gain, gain) : times(gain, next.gain), times(offset, next.gain) + next.offset};
  }
  double gain, offset;
};
