/* Stands in for a cuBLAS library, or for another preload. It answers with STATUS, and takes any handle. */

int cublasSgemm_v2(void) { return STATUS; }
int cublasLtMatmul(void) { return STATUS; }

static int stream_queries;
int cublasGetStreamQueries(void) { return stream_queries; }
int cublasGetStream_v2(void) {
  ++stream_queries;
  return 0;
}

int cublasGetPointerMode_v2(void) { return 0; }
int cublasGetMathMode(void) { return 0; }
int cublasGetProperty(void) { return 0; }

/* A routine that we do not intercept, built on one that we do. */
int cublasStrsm_v2(void) { return 1 + cublasSgemm_v2(); }
