/* The descriptors of an SDK's models by number, for the typed calls of each language. */
#ifndef EDGEKIT_DESCRIPTORS_H
#define EDGEKIT_DESCRIPTORS_H

#include "edgekit_image.h"
#include "edgekit_session.h"

const ek_descriptor *ek_descriptor_of(int model);
const ek_preprocessing *ek_preprocessing_of(int model); /* at each size; NULL if it takes no picture */

#endif
