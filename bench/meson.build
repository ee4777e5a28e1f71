# Nothing here is built by default: bench/run does that.
allocations_source = files('allocations.cpp')
harness = static_library(
    'harness',
    'harness.cpp',
    'problems.cpp',
    dependencies: [kernels_dep, json],
    build_by_default: false,
)
subdir('models')
# The tests run this one too.
overhead_benchmark = alias_target(
    'overhead_benchmark',
    executable(
        'overhead',
        'overhead.cpp',
        allocations_source,
        include_directories: root,
        dependencies: [cudnn, dl],
        build_by_default: false,
    ),
    shared_module('idle_vendor', 'idle_vendor.cpp', include_directories: root, dependencies: dl, build_by_default: false),
)
turing_link_args = ['-Wl,--wrap=__cudaRegisterFatBinary,--wrap=cudaLaunchKernel,--wrap=cudaDeviceGetAttribute']
alias_target(
    'benchmarks',
    rates,
    shared_module(
        'turing_core',
        'turing.cpp',
        objects: core.extract_all_objects(recursive: false),
        dependencies: [decoders_dep, kernels_dep, rewrite_dep, dl],
        link_args: core_link_args + turing_link_args,
        link_language: 'cpp',
        build_by_default: false,
    ),
    executable(
        'gemm',
        'gemm.cpp',
        link_with: harness,
        dependencies: [kernels_dep, cublas, json],
        link_language: 'cpp',
        build_by_default: false,
    ),
    executable(
        'conv',
        'conv.cpp',
        link_with: harness,
        dependencies: [kernels_dep, cudnn, cufft],
        link_language: 'cpp',
        build_by_default: false,
    ),
    executable(
        'sweep',
        'sweep.cpp',
        link_with: harness,
        dependencies: kernels_dep,
        link_language: 'cpp',
        build_by_default: false,
    ),
    executable(
        'turing',
        'sweep.cpp',
        'turing.cpp',
        link_with: harness,
        link_args: turing_link_args,
        dependencies: [kernels_dep, rewrite_dep],
        link_language: 'cpp',
        build_by_default: false,
    ),
    executable(
        'peaks',
        'peaks.cpp',
        link_with: harness,
        dependencies: kernels_dep,
        link_language: 'cpp',
        build_by_default: false,
    ),
    overhead_benchmark,
)
