/* ----  ---- */
#ifndef TBVHI_QUERY_LISTS_H
#define TBVHI_QUERY_LISTS_H

#endif
