interpose_test_sources = files(
    'cublas_test.cpp',
    'cublaslt_test.cpp',
    'cudnn_test.cpp',
    'passthrough_test.cpp',
)
