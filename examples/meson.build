executable('ordinary_gemm', 'ordinary_gemm.cpp', dependencies: cublas)
executable('predict', 'predict.cpp', dependencies: kernels_dep, link_language: 'cpp')
