/* Does with the Swift package's C what Model.swift does. */
#include <stdio.h>

#include "edgekit_descriptors.h"
#include "edgekit_coreml.h"

void self_test(int model, void *load, void *predict, void *unload, const char *resources, char *told) {
    ek_coreml_calls calls = {load, predict, unload};
    ek_session *session = ek_coreml_open(ek_descriptor_of(model), calls, (ek_options){.model_folder = resources}, told);
    if (!session) return;
    if (ek_session_self_test(session, NULL) && ek_session_set_golden(session) && ek_session_run(session))
        snprintf(told, EK_ERROR_SIZE, "right on %s; %.300s", ek_session_status(session).accelerator, ek_session_status(session).skipped);
    else snprintf(told, EK_ERROR_SIZE, "%s", ek_session_error(session));
    ek_session_close(session);
}

bool open_only(int model, void *load, void *predict, void *unload, const char *resources, char *error) {
    ek_coreml_calls calls = {load, predict, unload};
    ek_session *session = ek_coreml_open(ek_descriptor_of(model), calls, (ek_options){.model_folder = resources}, error);
    ek_session_close(session);
    return session;
}
