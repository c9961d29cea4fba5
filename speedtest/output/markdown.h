/* Reports the Markdown that tiny_ocl.h writes for a tuning or a profile. */
#ifndef SPEEDTEST_OUTPUT_MARKDOWN_H
#define SPEEDTEST_OUTPUT_MARKDOWN_H

/* The JSON gets it unchanged, under `key`. In the text, its tables are printed as all others are. `note` is a line
 * under the title. */
void report_markdown(const char *key, const char *title, const char *note, const char *markdown);

#endif
