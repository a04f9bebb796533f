// Gives the least even length from `least` on that has only the factors 2, 3 and 5.
inline long long fast_length(long long least) {
  long long best = 2;
  while (best < least) best *= 2;
  for (long long fives = 2; fives < best; fives *= 5)
    for (long long threes = fives; threes < best; threes *= 3) {
      long long length = threes;
      while (length < least) length *= 2;
      best = length < best ? length : best;
    }
  return best;
}

// A long line is filtered in overlapping blocks, since short transforms make one pass over memory.
inline long long block_length(long long results, long long taps) {
  long long block = 4096;
  while (block < 4 * taps) block *= 2;
  return results + taps - 1 > 4 * block ? block : fast_length(results + taps - 1);
}
