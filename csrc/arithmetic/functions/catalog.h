// All the functions. Each with native tiers has estimate::name and enclosure::name.
#pragma once

#include "arithmetic/functions/enclosures.h"
#include "arithmetic/functions/estimates.h"
#include "arithmetic/functions/gamma.h"
#include "arithmetic/functions/names.h"
#include "arithmetic/functions/powers.h"
