/* The library's version, and the mark on the symbols that it exports. Shared by the C and C++ interfaces. */
#ifndef RANVIER_EXPORT_H
#define RANVIER_EXPORT_H

#define RANVIER_VERSION_MAJOR 0
#define RANVIER_VERSION_MINOR 1
#define RANVIER_VERSION_PATCH 0

#if defined(__GNUC__)
#define RANVIER_API __attribute__((visibility("default")))
#else
#define RANVIER_API
#endif

#endif
