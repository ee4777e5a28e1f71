kernel_test_sources = files(
    'attention_test.cpp',
    'conv_test.cpp',
    'gemm_test.cpp',
    'inspection_test.cpp',
    'property_test.cpp',
)
