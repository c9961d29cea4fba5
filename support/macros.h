/* Small macros that the speedtest and the examples share. */
#ifndef SUPPORT_MACROS_H
#define SUPPORT_MACROS_H

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

#ifdef __GNUC__
#define NORETURN __attribute__((noreturn))
#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))
#else
#define NORETURN
#define PRINTF_LIKE(format_index)
#endif

/* Initialises a descriptor to its defaults, in either language. */
#ifdef __cplusplus
#define ZERO                                                                                                           \
    {}
#else
#define ZERO                                                                                                           \
    { 0 }
#endif

#endif
