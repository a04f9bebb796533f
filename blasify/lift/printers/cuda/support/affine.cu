// The step of a recurrence, from a state to gain * state + offset. Steps compose, so they can be scanned.
struct Affine {
  __device__ __forceinline__ Affine then(Affine next) const {
    Affine both = {gain * next.gain, fma(offset, next.gain, next.offset)};
    if (isnan(both.gain + both.offset)) {  // A product of gains may overflow where the state is 0, or is reset.
      if ((gain == 0 && isinf(next.gain)) || (isinf(gain) && next.gain == 0)) both.gain = 0;
      if (offset == 0 && isinf(next.gain)) both.offset = next.offset;
    }
    return both;
  }
  double gain, offset;
};
