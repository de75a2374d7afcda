// What the test's own calls need: samples from files, and answers as JSON.

import android.graphics.Bitmap
import java.io.File
import java.nio.ByteBuffer
import org.tensorflow.lite.Interpreter

fun assets(folder: String) = { name: String -> File(folder, name).inputStream() }

fun floats(path: String) = ByteBuffer.wrap(File(path).readBytes()).asFloatBuffer().run {
    FloatArray(capacity()).also(::get)
}

fun bitmap(path: String, width: Int, config: Bitmap.Config = Bitmap.Config.ARGB_8888): Bitmap {
    val argb = ByteBuffer.wrap(File(path).readBytes()).asIntBuffer()
    return Bitmap(IntArray(argb.capacity()).also(argb::get), width, config)
}

/** A mask comes as its class at each pixel of a photo of this size, too. */
fun report(answer: Any, width: Int, height: Int) {
    fun json(value: Any?): String = when (value) {
        is Number -> "$value"
        is String -> value.map { "\\u%04x".format(it.code) }.joinToString("", "\"", "\"")
        is FloatArray -> json(value.asList())
        is IntArray -> json(value.asList())
        is List<*> -> value.joinToString(",", "[", "]", transform = ::json)
        else -> {
            val type = value!!.javaClass
            val fields = type.declaredFields.filter { it.name != "fitted" }.onEach { it.isAccessible = true }
            val classAt = type.methods.find { it.name == "classAt" }
            val overPhoto = classAt?.let { List(height) { y -> List(width) { x -> it(value, x, y) } } }
            val entries = fields.map { it.name to it.get(value) } + listOfNotNull(overPhoto?.let { "overPhoto" to it })
            entries.joinToString(",", "{", "}") { (name, one) -> "\"$name\":${json(one)}" }
        }
    }
    Interpreter.send('A', json(answer).toByteArray())
}
