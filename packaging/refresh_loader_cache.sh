#!/bin/sh
# After a system install, lets the loader find the bare name libcmpshim.so.
if [ -z "${DESTDIR:-}" ] && [ "$(id -u)" = 0 ]; then
  PATH=$PATH:/sbin ldconfig || echo "cmpshim: ldconfig failed, so LD_PRELOAD needs the library's whole path" >&2
fi
