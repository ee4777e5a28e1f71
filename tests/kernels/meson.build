kernel_test_sources = files(
    'attention_test.cpp',
    'conv_test.cpp',
    'gemm_test.cpp',
    'gradients_test.cpp',
    'rows_test.cpp',
    'staging_test.cpp',
    'verification_test.cpp',
    'property_test.cpp',
)
