// The macOS functions that the CLI calls from this header, which Zig does not bundle. For the compile check only.
#pragma once

#include <sys/types.h>

extern "C" {
int fsetxattr(int descriptor, const char* name, const void* value, size_t size, u_int32_t position, int options);
ssize_t fgetxattr(int descriptor, const char* name, void* value, size_t size, u_int32_t position, int options);
}
