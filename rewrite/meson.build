# From bytes to bytes. No CUDA header is on its include path.
rewrite_sources = files(
    'cache.cpp',
    'cancellation.cpp',
    'cubin.cpp',
    'decode.cpp',
    'fat_binary.cpp',
    'flow.cpp',
    'hash.cpp',
    'image.cpp',
    'layout.cpp',
    'metadata.cpp',
    'reductions.cpp',
    'registers.cpp',
    'replace.cpp',
    'rewrite.cpp',
    'values.cpp',
)
# Static, since the application may have loaded other releases of them.
rewrite_libraries = [
    dependency('libzstd', static: true),
    dependency('liblz4', static: true),
    dependency('libxxhash').partial_dependency(includes: true, compile_args: true),
]
rewrite_dep = declare_dependency(
    link_with: static_library(
        'rewrite',
        rewrite_sources,
        dependencies: [shim_headers, rewrite_libraries],
        gnu_symbol_visibility: 'inlineshidden',
        override_options: as_one,
    ),
    dependencies: [shim_dep, rewrite_libraries],
)
