if get_option('wheel')
    python.install_sources('cmpshim.py', '_cmpshim/__init__.py', preserve_path: true)
else
    whole_home = get_option('prefix') / home
    whole_bindir = get_option('prefix') / get_option('bindir')
    install_symlink('libcmpshim.so', pointing_to: 'cmpshim/libcmpshim.so', install_dir: get_option('libdir'))
    install_symlink(
        'cmpshim',
        pointing_to: fs.relative_to(whole_home / 'cmpshim', whole_bindir),
        install_dir: get_option('bindir'),
    )
    install_subdir('../config', install_dir: get_option('datadir') / 'cmpshim', strip_directory: true)
    meson.add_install_script('refresh_loader_cache.sh')
endif
