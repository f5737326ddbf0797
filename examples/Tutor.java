// An example client of `eduplanner serve`, with Java's default HttpClient.
// java Tutor.java URL STUDENT FIRST.json    (the initial observation: every feature by name)
// A real tutor builds and parses these bodies with its JSON library.
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.nio.file.Files;
import java.nio.file.Path;

public class Tutor {
    static final HttpClient CLIENT = HttpClient.newHttpClient();

    static void postJson(String url, String body) throws Exception {
        var request = HttpRequest.newBuilder(URI.create(url))
            .header("Content-Type", "application/json")
            .POST(HttpRequest.BodyPublishers.ofString(body));
        var response = CLIENT.send(request.build(), HttpResponse.BodyHandlers.ofString());
        if (response.statusCode() != 200) throw new IllegalStateException(response.body());
        System.out.println(response.body());
    }

    public static void main(String[] arguments) throws Exception {
        String url = arguments[0], student = arguments[1];
        if (!student.matches("[\\w.@-]+")) throw new IllegalArgumentException("STUDENT needs escaping.");
        String observation = Files.readString(Path.of(arguments[2])).strip();
        postJson(url + "/ofrep/v1/evaluate/flags/pedagogical-policy",
            "{\"context\": {\"targetingKey\": \"%s\", %s}".formatted(student, observation.substring(1)));
        for (int step = 0; step < 12; step++) {
            postJson(url + "/v1/actions",
                "{\"student\": \"%s\", \"step\": %s, \"observation\": %s}".formatted(student, step, observation));
        }
        postJson(url + "/v1/outcomes", "{\"student\": \"%s\", \"reward\": 0.25}".formatted(student));
    }
}
