import java.io.IOException;
import java.net.InetSocketAddress;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import javax.servlet.http.HttpServlet;
import javax.servlet.http.HttpServletRequest;
import javax.servlet.http.HttpServletResponse;
import org.eclipse.jetty.server.Server;
import org.eclipse.jetty.servlet.ServletContextHandler;
import org.eclipse.jetty.util.ajax.JSON;

/** Jetty serves a page of items as JSON, on a port of loopback that it writes to ./port. */
public final class Catalogue extends HttpServlet {
    @Override
    protected void doGet(HttpServletRequest request, HttpServletResponse response) throws IOException {
        int first = 20 * Integer.parseInt(request.getParameter("page"));
        List<Object> items = new ArrayList<>();
        for (int id = first; id < first + 20; id++) {
            items.add(Map.of("id", id, "name", "item " + id, "price", id * 1.25));
        }
        response.setContentType("application/json");
        response.getWriter().write(JSON.toString(items));
    }

    public static void main(String[] args) throws Exception {
        Server server = new Server(new InetSocketAddress("127.0.0.1", 0));
        new ServletContextHandler(server, "/").addServlet(Catalogue.class, "/items");
        server.start();
        Files.writeString(Path.of("port"), Integer.toString(server.getURI().getPort()));
        server.join();
    }
}
