kernel_sources += files('list.cu', 'reference.cu')
library_sources += files('solver_library.cpp')
