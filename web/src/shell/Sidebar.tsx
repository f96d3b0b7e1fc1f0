import { use } from "react";
import { Link, NavLink } from "react-router";
import { reasonOf } from "../api/client";
import { PausedContext, useOverview, useSession } from "../api/queries";
import { signOut, token } from "../api/token";
import { useFailure } from "../api/useFailure";
import { Icon } from "../components/Icon";
import { Badge, type Tone } from "../components/Layout";
import { Segmented } from "../components/Segmented";
import { count } from "../lib/format";
import { chooseTheme, THEME_CHOICES, useThemeChoice } from "../lib/theme";
import { useFilter, useLinks } from "../lib/view";
import logo from "./logo.svg";
import { useSections } from "./sections";
import { Shortcuts } from "./Shortcuts";

export function Sidebar({ onPause }: { onPause: (paused: boolean) => void }) {
  const { to } = useLinks();
  const session = useSession();
  const paused = use(PausedContext);
  const query = useOverview({ namespace: useFilter().namespace, limit: 1 });
  const { data } = query;
  const failure = useFailure(query);

  function connection(): [Tone, string] {
    if (reasonOf(failure) === "Forbidden") return ["neutral", "No access"];
    if (failure) return ["bad", "Reconnecting"];
    if (paused) return ["neutral", "Paused"];
    if (!data) return ["neutral", "Connecting"];
    if (!data.freshness.newestReport) return ["neutral", "No reports yet"];
    return data.freshness.stale ? ["warn", "Stale"] : ["good", "Live"];
  }
  const [tone, state] = connection();

  return (
    <header className="sidebar">
      <Link className="brand" to={to("")}>
        <img src={logo} alt="" width={26} height={26} />
        memlane <Badge>{session.mode}</Badge>
      </Link>
      <nav aria-label="Sections">
        {useSections().map(({ path, label, icon }) => (
          <NavLink key={path} to={to(path)} end={path === ""}>
            <Icon name={icon} />
            <span className="nav-label">{label}</span>{" "}
            {path === "recommendations" && !!data?.recommendations && (
              <Badge tone="accent">{count(data.recommendations)}</Badge>
            )}
          </NavLink>
        ))}
      </nav>
      <div className="connection">
        <span className={`dot ${tone}`} />
        <span role="status" aria-label="Connection">
          {state}
        </span>
        <button
          type="button"
          className="ghost square"
          aria-label={paused ? "Resume updates" : "Pause updates"}
          title={paused ? "Resume updates" : "Pause updates"}
          onClick={() => onPause(!paused)}
        >
          <Icon name={paused ? "play" : "pause"} />
        </button>
      </div>
      <div className="row spread preferences">
        <Segmented
          label="Theme"
          options={THEME_CHOICES}
          value={useThemeChoice()}
          onChange={chooseTheme}
          render={(choice) => <Icon name={choice} />}
        />
        <Shortcuts />
      </div>
      <div className="viewer" title={`${session.user}, on memlane ${session.version}`}>
        <Icon name="user" />
        <span className="name">{session.user}</span>
        {token() && (
          <button
            type="button"
            className="ghost small"
            onClick={() => {
              signOut();
              location.reload();
            }}
          >
            Sign out
          </button>
        )}
      </div>
    </header>
  );
}
