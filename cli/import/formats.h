/* One reader for each format. It returns false, with `builder` untouched, if the file is not in its
 * format. Otherwise it saves what it can, and complains of the rest. */
#ifndef CLI_IMPORT_FORMATS_H
#define CLI_IMPORT_FORMATS_H

#include "cli/import/builder.h"

bool import_rmm(int descriptor, struct builder *builder);
bool import_paddle(int descriptor, struct builder *builder);
bool import_pytorch(int descriptor, struct builder *builder);

#endif
