package android.os

object Build {
    const val UNKNOWN = "unknown"
    var SOC_MODEL = UNKNOWN

    object VERSION {
        var SDK_INT = 34
    }
}
