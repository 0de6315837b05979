package interop;

/** A piece of a case. */
@FunctionalInterface
interface Step {
    void run() throws Exception;
}
