/* Prints a table as Markdown that is also aligned for a terminal, within TEXT_WIDTH. */
#ifndef SPEEDTEST_OUTPUT_TABLE_TEXT_H
#define SPEEDTEST_OUTPUT_TABLE_TEXT_H

#include "table.h"
#include <stdbool.h>
#include <stdio.h>

/* States the constant columns in a line, and prints the others below it. If they are too wide it wraps long texts, and
 * then splits the table into several. `follows_table` says that the last line printed was a row of another table. */
void table_print(FILE *stream, const table *t, bool follows_table);

#endif
