gtest = dependency('gtest', main: true, required: get_option('tests'))
if not gtest.found()
    subdir_done()
endif

# Nothing here is built by default: `meson compile tests` does that.
sanitize = ['-fsanitize=address,alignment', '-fno-sanitize-recover=all']

subdir('files')
subdir('gpu')
subdir('interpose')
subdir('kernels')
subdir('rewriting')
subdir('shim')
subdir('support')

# The host code once more for each kind of sanitizer. The linter passes over targets named checked_*.
quickly = as_one + ['optimization=0']
sanitizers = {
    'memory': [
        '-fsanitize=address,undefined,float-cast-overflow',
        '-fno-sanitize-recover=all',
        # These two take a third off the time to compile. A null pointer's use faults all the same.
        '-fno-sanitize=null,vptr',
        '--param=asan-instrumentation-with-call-threshold=0',
    ],
    'threads': ['-fsanitize=thread'],
}
sanitized = {}
foreach kind, flags : sanitizers
    sanitized += {
        kind: declare_dependency(
            compile_args: flags + ['-g1', '-UFMT_HEADER_ONLY'],
            link_args: flags,
            dependencies: [cli_headers, dependency('fmt'), rewrite_libraries, dl],
        ),
    }
endforeach
checked = declare_dependency(
    link_with: static_library(
        'checked_host',
        config_sources,
        shim_sources,
        decoder_sources,
        rewrite_sources,
        cli_sources,
        dependencies: sanitized['memory'],
        override_options: quickly,
        build_by_default: false,
    ),
    dependencies: sanitized['memory'],
)

fixtures = static_library(
    'fixtures',
    fixture_sources,
    dependencies: [shim_headers, cuda_headers, gtest],
    override_options: as_one,
    build_by_default: false,
)
kernel_tests = static_library(
    'kernel_tests',
    kernel_test_sources,
    dependencies: [shim_headers, gtest],
    override_options: quickly,
    build_by_default: false,
)

# It runs none of a kernel's loads and stores, so it needs no sanitizer. What it allocates is guarded all the same.
scheduler = static_library(
    'scheduler',
    'emulator/block.cpp',
    include_directories: root,
    override_options: ['optimization=2'],
    build_by_default: false,
)
# The kernels' own source, compiled as C++ against the emulator's intrinsics. It is included, because a unity build
# would see a change to a copy only on the next run.
emulated_sources = []
foreach source : tiled_sources + kernel_sources
    emulated_sources += configure_file(
        input: 'emulator/kernel.cpp.in',
        output: fs.name(fs.parent(source)) + '_' + fs.name(source) + '.cpp',
        configuration: {'SOURCE': fs.relative_to(source, meson.project_source_root())},
    )
endforeach
# It makes the emulator's fp16 several times faster, but needs AVX, which a mining rig's Celeron lacks.
f16c = cpp.get_define('__F16C__', args: cpp.get_supported_arguments('-march=native')) == '1' ? ['-mf16c'] : []
emulated = static_library(
    'emulated',
    emulated_sources,
    candidate_sources,
    'emulator/fft_library.cpp',
    'emulator/solver_library.cpp',
    include_directories: 'emulator',
    link_whole: scheduler,
    cpp_args: sanitize + ['-Wno-unknown-pragmas', '-fno-strict-aliasing', '-ffp-contract=off', '--param=asan-stack=0'] + f16c,
    dependencies: [shim_headers, cuda_headers],
    gnu_symbol_visibility: 'inlineshidden',
    override_options: as_one + ['optimization=1'],
    build_by_default: false,
)
# The core library over them, so that a real PyTorch, or a program under the preload, can call it with memory of the CPU.
emulated_core = shared_module(
    'emulated_core',
    link_whole: static_library(
        'checked_core',
        core_sources,
        device_sources,
        dependencies: checked,
        override_options: quickly,
        build_by_default: false,
    ),
    sources: 'emulator/runtime.cpp',
    link_args: '-Wl,-Bsymbolic',  # PyTorch has loaded the real runtime
    link_with: emulated,
    dependencies: checked,
    override_options: ['optimization=0'],
    build_by_default: false,
)
checked_command = executable('checked_command', link_whole: cli_main, dependencies: checked, build_by_default: false)
kernels_on_cpu = executable(
    'kernels_on_cpu',
    'kernels/cpu_only_test.cpp',
    'support/memory_host.cpp',
    link_args: sanitize,
    link_whole: kernel_tests,
    link_with: [emulated, fixtures],
    dependencies: [shim_dep, gtest],
    override_options: quickly,
    build_by_default: false,
)
kernels_on_gpu = executable(
    'kernels_on_gpu',
    'kernels/gpu_only_test.cpp',
    'support/memory_gpu.cpp',
    link_whole: kernel_tests,
    link_with: fixtures,
    dependencies: [kernels_dep, cufft, gtest],
    override_options: quickly,
    link_language: 'cpp',
    build_by_default: false,
)

googletest = [gtest, dependency('gmock')]
# Ninja starts a library's sources before a program's, and these would otherwise compile last, alone.
host_test_code = static_library(
    'host_test_code',
    file_test_sources,
    interpose_test_sources,
    rewriting_test_sources,
    shim_test_sources,
    thread_test_sources,
    'sanitizers.cpp',
    'support/memory_host.cpp',
    dependencies: [googletest, cudart, cudnn, checked],
    override_options: quickly,
    build_by_default: false,
)
host_tests = executable(
    'host_tests',
    link_whole: host_test_code,
    link_with: [fixtures, kernels],
    dependencies: [googletest, cudart, cudnn, checked],
    link_language: 'cpp',
    build_by_default: false,
)
thread_tests = executable(
    'thread_tests',
    link_whole: static_library(
        'checked_threads',
        shim_sources,
        decoder_sources,
        file_thread_test_sources,
        thread_test_sources,
        'sanitizers.cpp',
        dependencies: [googletest, sanitized['threads']],
        override_options: quickly,
        build_by_default: false,
    ),
    link_with: shim_libraries['config'],  # it is read before any other thread can reach it
    dependencies: [googletest, sanitized['threads']],
    build_by_default: false,
)

vendor_client = executable(
    'vendor_client',
    vendor_client_sources,
    'support/memory_gpu.cpp',
    link_with: fixtures,
    dependencies: [shim_dep, cudnn, gtest],
    override_options: quickly,
    build_by_default: false,
)
slow_vendor = shared_module(
    'slow_vendor',
    'gpu/slow_vendor.cpp',
    'gpu/spin.cu',
    cuda_args: cuda_args,
    dependencies: [decoders_dep, cudart],
    link_args: ['-Wl,--version-script=' + meson.current_source_dir() / 'gpu/slow_vendor.map'],
    link_language: 'cpp',
    build_by_default: false,
)

ggml_pattern = shared_module('ggml_pattern', 'gpu/ggml_pattern.cpp', dependencies: cublas, build_by_default: false)

alias_target(
    'tests',
    ggml_pattern,
    corpus,
    checked_command,
    emulated_core,
    kernels_on_cpu,
    kernels_on_gpu,
    host_tests,
    thread_tests,
    vendor_client,
    slow_vendor,
    overhead_benchmark,
)
