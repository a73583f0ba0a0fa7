/* An SDK's models by number, for the typed calls of each language. */
#ifndef EDGEKIT_CATALOGUE_H
#define EDGEKIT_CATALOGUE_H

#include "edgekit_image.h"
#include "edgekit_session.h"

const ek_card *ek_catalogue_card(int model);
const ek_image_steps *ek_catalogue_images(int model); /* at each size; NULL if it takes no picture */

#endif
