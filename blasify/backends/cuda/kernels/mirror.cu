// Copies each tile of a column-major lower triangle, transposed, into the upper one.

FUNCTION out_t conjugated(out_t x, bool wanted) { return wanted ? op::conjugate(x) : x; }

extern "C" __global__ void __launch_bounds__(TILE * LINES) mirror(const Parameters p) {
  __shared__ out_t tile[TILE][TILE + 1];
  index_t batch = blockIdx.x;
  index_t first_row = p.tiles.take(batch), first_column = p.half.take(batch);
  // Column c of tiles shares its blocks with the column that is as far from the other end.
  if (first_row > first_column) {
    --first_row;
  } else {
    const index_t last = p.tiles.value - 2;
    if (last - first_column == first_column) return;
    first_row = last - first_row, first_column = last - first_column;
  }
  first_row *= TILE, first_column *= TILE;
  out_t* matrix = ARRAY(out_t, 0) + offset_t(batch) * p.batch_stride;
  const unsigned lane = threadIdx.x % TILE, line = threadIdx.x / TILE;

#pragma unroll
  for (unsigned j = line; j < TILE; j += LINES) {
    const index_t row = first_row + lane, column = first_column + j;
    if (row < p.n && column <= row) {
      out_t* element = matrix + (offset_t(column) * p.ld + offset_t(row));
      tile[j][lane] = conjugated(*element, CONJUGATES);
      if (HERMITIAN && row == column) *element = convert<out_t>(convert<double>(tile[j][lane]));
      else if (CONJUGATES) *element = tile[j][lane];
    }
  }
  __syncthreads();
#pragma unroll
  for (unsigned j = line; j < TILE; j += LINES) {
    const index_t row = first_column + lane, column = first_row + j;
    if (column < p.n && row < column) matrix[offset_t(column) * p.ld + offset_t(row)] = conjugated(tile[lane][j], HERMITIAN);
  }
}
