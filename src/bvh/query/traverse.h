/* ----  ---- */
#ifndef TBVHI_QUERY_TRAVERSE_H
#define TBVHI_QUERY_TRAVERSE_H

#endif
