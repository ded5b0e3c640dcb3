#include "shim/host/exempt.h"

__thread unsigned host_exemptions;
