shim_test_sources = files(
    'conv_dispatch_test.cpp',
    'dispatcher_test.cpp',
    'fingerprint_test.cpp',
    'gemm_op_test.cpp',
    'prediction_test.cpp',
    'quick_tuning_test.cpp',
)
# These also run under ThreadSanitizer.
thread_test_sources = files(
    'threads_test.cpp',
)
