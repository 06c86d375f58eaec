BEGIN TRANSACTION;
CREATE TABLE agno_runs (
	run_id VARCHAR NOT NULL, 
	session_id VARCHAR NOT NULL, 
	run_type VARCHAR NOT NULL, 
	agent_id VARCHAR, 
	team_id VARCHAR, 
	workflow_id VARCHAR, 
	user_id VARCHAR, 
	parent_run_id VARCHAR, 
	status VARCHAR, 
	run_index BIGINT, 
	run_data JSON NOT NULL, 
	created_at BIGINT NOT NULL, 
	updated_at BIGINT, 
	PRIMARY KEY (run_id), 
	FOREIGN KEY(session_id) REFERENCES agno_sessions (session_id) ON DELETE CASCADE
);
INSERT INTO "agno_runs" VALUES('1e275ad2-4b1a-4335-a0b9-e14d73a46abb','s','agent','agent',NULL,NULL,NULL,NULL,'COMPLETED',0,'{"run_id": "1e275ad2-4b1a-4335-a0b9-e14d73a46abb", "agent_id": "agent", "agent_name": "agent", "session_id": "s", "content": "Done.", "content_type": "str", "model_provider_data": {"id": "scripted"}, "model": "scripted", "model_provider": "OpenAI", "session_state": {"credit": 9}, "created_at": 1799071666, "status": "COMPLETED", "metrics": {"input_tokens": 3, "output_tokens": 3, "total_tokens": 6, "time_to_first_token": 0.09171391000018048, "duration": 0.09932941899978687, "details": {"model": [{"input_tokens": 3, "output_tokens": 3, "total_tokens": 6, "id": "scripted", "provider": "OpenAI"}]}}, "messages": [{"id": "cf0ae2a2-f215-4b13-97cb-fe216fdc68a3", "content": "Tea.", "from_history": false, "stop_after_tool_call": false, "role": "user", "created_at": 1799071666}, {"id": "d4377c93-0df2-45cc-9874-8b3570f3765c", "from_history": false, "stop_after_tool_call": false, "role": "assistant", "tool_calls": [{"id": "call_1", "function": {"arguments": "{\"item\": \"tea\"}", "name": "add"}, "type": "function"}], "provider_data": {"id": "scripted"}, "metrics": {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2, "duration": 0.0907720549998885}, "created_at": 1799071666}, {"id": "c2b27bb3-1292-4a78-93b1-26cae923d0f6", "content": "[\"tea\"]", "from_history": false, "stop_after_tool_call": false, "role": "tool", "tool_call_id": "call_1", "tool_name": "add", "tool_call_error": false, "created_at": 1799071666}, {"id": "096b5211-7dff-4fd7-80bd-17e8377d8fe0", "from_history": false, "stop_after_tool_call": false, "role": "assistant", "tool_calls": [{"id": "call_2", "function": {"arguments": "{}", "name": "spend"}, "type": "function"}], "provider_data": {"id": "scripted"}, "metrics": {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2, "duration": 0.0030227290003495}, "created_at": 1799071666}, {"id": "fd3fe13c-fa16-489f-8506-08e7ab8f0f04", "content": "[9,\"s\"]", "from_history": false, "stop_after_tool_call": false, "role": "tool", "tool_call_id": "call_2", "tool_name": "spend", "tool_call_error": false, "created_at": 1799071666}, {"id": "c21ad2d5-0b99-4c1e-9876-076ce3150517", "content": "Done.", "from_history": false, "stop_after_tool_call": false, "role": "assistant", "provider_data": {"id": "scripted"}, "metrics": {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2, "duration": 0.0024717460000829305, "time_to_first_token": 0.0024717460000829305}, "created_at": 1799071666}], "tools": [{"tool_call_id": "call_1", "tool_name": "add", "tool_args": {"item": "tea"}, "tool_call_error": false, "result": "[\"tea\"]", "metrics": null, "toolkit": null, "child_run_id": null, "stop_after_tool_call": false, "created_at": 1799071666, "requires_confirmation": null, "confirmed": null, "confirmation_note": null, "requires_user_input": null, "user_input_schema": null, "user_feedback_schema": null, "answered": null, "external_execution_required": null, "external_execution_silent": null, "approval_type": null, "approval_id": null, "parent_tool_call_id": null, "resume_state": null, "pause_source": null, "pause_id": null, "requires_url_action": null, "url_requests": null, "progress": null, "mcp_task": null}, {"tool_call_id": "call_2", "tool_name": "spend", "tool_args": {}, "tool_call_error": false, "result": "[9,\"s\"]", "metrics": null, "toolkit": null, "child_run_id": null, "stop_after_tool_call": false, "created_at": 1799071666, "requires_confirmation": null, "confirmed": null, "confirmation_note": null, "requires_user_input": null, "user_input_schema": null, "user_feedback_schema": null, "answered": null, "external_execution_required": null, "external_execution_silent": null, "approval_type": null, "approval_id": null, "parent_tool_call_id": null, "resume_state": null, "pause_source": null, "pause_id": null, "requires_url_action": null, "url_requests": null, "progress": null, "mcp_task": null}], "input": {"input_content": "Tea."}}',1799071666,1799071666);
CREATE TABLE agno_schema_versions (
	table_name VARCHAR NOT NULL, 
	version VARCHAR NOT NULL, 
	created_at VARCHAR NOT NULL, 
	updated_at VARCHAR, 
	PRIMARY KEY (table_name)
);
INSERT INTO "agno_schema_versions" VALUES('agno_sessions','3.3.6','2027-01-04T14:07:46.201462','2027-01-04T14:07:46.201462');
INSERT INTO "agno_schema_versions" VALUES('agno_runs','3.3.6','2027-01-04T14:07:46.214563','2027-01-04T14:07:46.214563');
CREATE TABLE agno_sessions (
	session_id VARCHAR NOT NULL, 
	session_type VARCHAR NOT NULL, 
	agent_id VARCHAR, 
	team_id VARCHAR, 
	workflow_id VARCHAR, 
	user_id VARCHAR, 
	session_data JSON, 
	agent_data JSON, 
	team_data JSON, 
	workflow_data JSON, 
	metadata JSON, 
	summary JSON, 
	created_at BIGINT NOT NULL, 
	updated_at BIGINT, 
	PRIMARY KEY (session_id)
);
INSERT INTO "agno_sessions" VALUES('s','agent','agent',NULL,NULL,NULL,'{"session_state": {"credit": 9}, "session_metrics": {"input_tokens": 3, "output_tokens": 3, "total_tokens": 6, "details": {"model": [{"input_tokens": 3, "output_tokens": 3, "total_tokens": 6, "id": "scripted", "provider": "OpenAI"}]}}, "toolspan": "{\"version\":1,\"progress\":{\"revision\":3,\"started\":true,\"closed\":false,\"steps\":2,\"entering\":false,\"cues\":[]},\"turn\":1,\"notes\":{},\"contents\":{\"agent\":\"agent\",\"userdata\":{\"items\":[\"tea\"]},\"seats\":{},\"holders\":[]}}"}','{"name": "agent", "agent_id": "agent", "model": {"id": "scripted", "name": "OpenAILike", "provider": "OpenAI"}}',NULL,NULL,'null','null',1799071666,1799071666);
CREATE INDEX idx_agno_sessions_session_type ON agno_sessions (session_type);
CREATE INDEX idx_agno_sessions_created_at ON agno_sessions (created_at);
CREATE INDEX idx_agno_schema_versions_created_at ON agno_schema_versions (created_at);
CREATE INDEX idx_agno_runs_session_id_run_index ON agno_runs (session_id, run_index);
CREATE INDEX idx_agno_runs_user_id ON agno_runs (user_id);
CREATE INDEX idx_agno_runs_status ON agno_runs (status);
CREATE INDEX idx_agno_runs_agent_id ON agno_runs (agent_id);
CREATE INDEX idx_agno_runs_created_at ON agno_runs (created_at);
CREATE INDEX idx_agno_runs_workflow_id ON agno_runs (workflow_id);
CREATE INDEX idx_agno_runs_run_type ON agno_runs (run_type);
CREATE INDEX idx_agno_runs_session_id ON agno_runs (session_id);
CREATE INDEX idx_agno_runs_team_id ON agno_runs (team_id);
COMMIT;
