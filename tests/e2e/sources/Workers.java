import java.nio.file.Files;
import java.nio.file.Path;
import java.util.stream.LongStream;

/** Compiled threads, garbage collection, faults as exceptions, files and a child process. */
public class Workers {
  static int recurse(int depth) {
    return recurse(depth + 1) + 1;
  }

  public static void main(String[] arguments) throws Exception {
    System.out.println(LongStream.range(0, 3_000_000).parallel().map(n -> ("" + n).length()).sum());
    System.gc();
    try {
      recurse(0);
    } catch (StackOverflowError error) {
      System.out.println("stack overflow");
    }
    try {
      System.out.println(System.getProperty("absent").length());
    } catch (NullPointerException error) {
      System.out.println("null pointer");
    }
    System.out.println(Files.readString(Files.writeString(Path.of("file"), "written")));
    new ProcessBuilder("echo", "child").inheritIO().start().waitFor();
  }
}
