#include <cuComplex.h>
// cufft.h itself needs a host's headers.
typedef cuComplex cufftComplex;
typedef cuDoubleComplex cufftDoubleComplex;
typedef float cufftReal;
typedef double cufftDoubleReal;
