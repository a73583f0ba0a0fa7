package android.graphics

class Bitmap(private val argb: IntArray, val width: Int, val height: Int) {
    fun getPixels(pixels: IntArray, offset: Int, stride: Int, x: Int, y: Int, width: Int, height: Int) {
        for (row in 0 until height) System.arraycopy(argb, (y + row) * this.width + x, pixels, offset + row * stride, width)
    }
}
