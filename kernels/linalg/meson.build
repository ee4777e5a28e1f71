kernel_sources += files('list.cu', 'qr.cu', 'qr_reference.cu', 'reference.cu', 'svd.cu', 'svd_reference.cu')
library_sources += files('solver_library.cpp')
