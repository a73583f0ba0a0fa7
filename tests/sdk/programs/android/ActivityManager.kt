package android.app

class ActivityManager(private val ramMb: Long) {
    class MemoryInfo {
        var totalMem = 0L
    }

    fun getMemoryInfo(info: MemoryInfo) {
        info.totalMem = ramMb shl 20
    }
}
